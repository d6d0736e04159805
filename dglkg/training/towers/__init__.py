"""The settings, losses and trainer that MF, NFM, CKE and FMG share. Their networks are `Towers`."""
