"""Linear bounds over any program: CROWN, alpha-CROWN and beta-CROWN."""
