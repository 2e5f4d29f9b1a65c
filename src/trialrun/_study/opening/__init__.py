"""Creating a study, or going on from an earlier one."""
