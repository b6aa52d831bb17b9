"""What a HorizontalPodAutoscaler decides, quirks included, and what it should be set to."""
