"""What the review page knows, apart from how it is drawn."""
