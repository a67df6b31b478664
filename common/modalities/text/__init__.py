"""Free text, alone or beside other columns."""
