"""Backbones, and the network that puts heads on one."""
