"""Running a model under the modes that record it, and checking that one run stands for all."""
