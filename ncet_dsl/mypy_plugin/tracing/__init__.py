"""Running a copy of the user's code in which only shapes are computed."""
