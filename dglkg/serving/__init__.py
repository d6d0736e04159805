"""A loaded run: loading it, and answering in the user's own ids."""
