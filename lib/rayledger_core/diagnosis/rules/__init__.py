"""The incident kinds and the rules that find them, in a module for each subject."""
