"""The study report: from one row a student to tables of results."""
