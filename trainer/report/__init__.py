"""The `report` stage: metrics with their intervals, figures, and the report page."""
