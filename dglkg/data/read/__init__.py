"""From files and data frames of any format to tables of text in DuckDB, with a column for each role."""
