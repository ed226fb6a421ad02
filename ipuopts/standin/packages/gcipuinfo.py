"""Stands in for `gcipuinfo`, which reads the IPUs' sensors. It shows one device, of which nothing can be measured."""

from __future__ import annotations

from ipuopts.standin.lacking import module_getattr

DeviceId = "id"
AverageBoardTemp = "average board temp"
AverageDieTemp = "average die temp"
ClockFrequency = "clock"
IpuPower = "ipu power"
IpuUtilisation = "ipu utilisation"

_NO_READING = "N/A"  # as the library says it
_SENSORS = (AverageBoardTemp, AverageDieTemp, ClockFrequency, IpuPower, IpuUtilisation)


class gcipuinfo:
    """The devices and their attributes, all as text."""

    def __init__(self, *discovery_mode: object) -> None:
        pass

    def getDevices(self) -> list[dict[str, str]]:
        return [{DeviceId: "0", **dict.fromkeys(_SENSORS, _NO_READING)}]

    def getAttributesForDevice(self, device_id: int) -> dict[str, str]:
        return self.getDevices()[device_id]

    def getNamedAttributeForDevice(self, device_id: int, name: str) -> str:
        return self.getAttributesForDevice(device_id).get(name, _NO_READING)

    def getNamedAttributeForAll(self, name: str) -> list[str]:
        return [device.get(name, _NO_READING) for device in self.getDevices()]

    def updateData(self) -> None:
        pass

    def setUpdateMode(self, auto_update: bool) -> None:
        pass


__getattr__ = module_getattr("gcipuinfo")
