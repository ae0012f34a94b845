"""Servers for a warehouse that many machines share, and a check of it among failures."""
