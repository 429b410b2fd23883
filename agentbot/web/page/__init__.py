"""The owner's page. The listener imports it when it is first opened."""
