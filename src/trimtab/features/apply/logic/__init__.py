"""From a report and the live cluster to a Plan, and from what follows it to a verdict."""
