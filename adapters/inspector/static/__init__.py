"""The inspector's page, styles and scripts, served as they are."""
