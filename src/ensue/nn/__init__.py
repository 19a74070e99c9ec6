"""Network parts that models share. Nothing here knows about logs."""
