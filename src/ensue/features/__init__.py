"""From a catalogue's columns to the vectors that models read."""
