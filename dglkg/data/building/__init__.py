"""From tables of text to the files of a DATA folder: numbering, filters, splits and facts."""
