"""The learners. They take arrays and know no files, but for `storage`."""
