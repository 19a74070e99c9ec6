"""The only code that knows the formats of earlier releases. It converts their files to today's form as they open."""
