"""A CRD that keeps unknown fields lets any shape through."""

UNREADABLE = AttributeError, KeyError, TypeError, ValueError
"""What a version of an unexpected shape raises. One such version must not hide the rest."""
