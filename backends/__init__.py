"""The compiler and the devices that run its output."""

from . import devices as devices
