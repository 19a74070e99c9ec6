"""The HTTP service. A request passes `connection`, `guard` and `wire`, and `routes` answers it from the `service`."""
