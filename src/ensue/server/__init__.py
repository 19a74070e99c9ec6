"""The HTTP service. A request passes `guard`, is read by `wire`, and is answered by `routes` from the `service`."""
