"""The little of a project that every stage needs."""
