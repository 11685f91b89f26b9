"""From folders, tables and archives to a manifest."""
