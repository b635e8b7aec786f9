"""The files of `score --export`: alerts for a SIEM, indicators, and label rules."""
