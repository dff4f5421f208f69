"""Recording a search in the form that the checker follows. Nothing here has to be trusted."""
