"""The HTTP server: routes, batching and monitoring. It is handed a loader, and needs no torch."""
