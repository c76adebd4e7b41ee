"""Everything that knows a vendor, in one folder for each."""
