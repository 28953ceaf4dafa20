"""The restrictions that the guest puts on itself before it runs any cell."""
