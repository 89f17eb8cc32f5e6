"""The samples that fill up a sound's last packet, counted as FFmpeg 8 did, so that stored features stay right."""

import av

END_PADDING = slice(4, 8)  # in a packet's `skip_samples`, after the number of samples to skip at its start


def keep_padding(packet: av.Packet) -> None:
    """Have the packet decoded to its end. FFmpeg 9 cuts an MP4's last one short, which alters the last step."""
    if skipped := packet.get_sidedata("skip_samples"):
        memoryview(skipped)[END_PADDING] = bytes(4)
        packet.set_sidedata(skipped)


def shorten_by_padding(packet: av.Packet) -> None:
    """Take the padding out of the duration of an Ogg Vorbis packet, in which FFmpeg 9 counts it."""
    if packet.duration and (skipped := packet.get_sidedata("skip_samples")):
        packet.duration = max(0, packet.duration - int.from_bytes(bytes(skipped)[END_PADDING], "little"))
