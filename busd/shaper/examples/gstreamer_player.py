#!/usr/bin/python3
"""Plays a file over HTTP with GStreamer, and tells the bus's shaper how full the buffer is."""

import argparse
import contextlib
import os
import signal
import socket
import sys
from pathlib import Path

import gi

gi.require_version("Gst", "1.0")
from gi.repository import Gio, GLib, Gst  # noqa: E402

SHAPER = "org.busway.Shaper1"
SHAPER_PATH = "/org/busway/Shaper1"
STREAM = "gstreamer"
REPORT_MILLISECONDS = 250

# The local address and port, then the remote ones.
Flow = tuple[str, int, str, int]


def tcp_connections() -> set[Flow]:
    """Lists this process's connections: souphttpsrc does not say which one it made."""
    flows = set()
    for link in Path("/proc/self/fd").iterdir():
        # A descriptor may close meanwhile, or not be connected yet.
        with contextlib.suppress(OSError):
            if link.is_socket():
                with socket.socket(fileno=os.dup(int(link.name))) as found:
                    if found.proto == socket.IPPROTO_TCP:
                        flows.add((*found.getsockname()[:2], *found.getpeername()[:2]))
    return flows


class Player:
    def __init__(self, bus: Gio.DBusConnection, url: str, buffer_bytes: int, output: str) -> None:
        self.bus = bus
        self.loop = GLib.MainLoop()
        self.pipeline = Gst.parse_launch(
            "souphttpsrc name=source ! queue2 name=queue use-buffering=true "
            f"max-size-bytes={buffer_bytes} max-size-time=0 max-size-buffers=0 ! {output}"
        )
        self.pipeline.get_by_name("source").props.location = url
        self.queue = self.pipeline.get_by_name("queue")
        self.other_flows = tcp_connections()
        self.flow: Flow | None = None
        self.bitrate = 0
        self.failure: str | None = None
        self.complaint = ""

    def play(self) -> str | None:
        """Plays to the end, and returns what went wrong, if anything."""
        messages = self.pipeline.get_bus()
        messages.add_signal_watch()
        messages.connect("message", self.on_message)
        GLib.timeout_add(REPORT_MILLISECONDS, self.report)
        GLib.unix_signal_add(GLib.PRIORITY_DEFAULT, signal.SIGINT, self.loop.quit)
        self.pipeline.set_state(Gst.State.PAUSED)
        self.loop.run()
        self.pipeline.set_state(Gst.State.NULL)
        return self.failure

    def on_message(self, _messages: Gst.Bus, message: Gst.Message) -> None:
        if message.type == Gst.MessageType.BUFFERING:
            # queue2 counts up to 100 at the start, and again whenever it has run dry.
            is_ready = message.parse_buffering() == 100
            self.pipeline.set_state(Gst.State.PLAYING if is_ready else Gst.State.PAUSED)
        elif message.type == Gst.MessageType.TAG:
            is_known, bitrate = message.parse_tag().get_uint(Gst.TAG_BITRATE)
            if is_known:
                self.bitrate = bitrate
        elif message.type == Gst.MessageType.ERROR:
            self.failure = self.failure or message.parse_error().gerror.message
            self.loop.quit()
        elif message.type == Gst.MessageType.EOS:
            self.loop.quit()

    def report(self) -> bool:
        # Once the whole file has arrived the buffer drains, and the background need not suffer for it.
        has_all = self.queue.get_static_pad("sink").get_sticky_event(Gst.EventType.EOS, 0) is not None
        flows = set() if has_all else tcp_connections() - self.other_flows
        # After a redirect there may be two, and the descriptors do not tell which is in use.
        flow = self.flow if self.flow in flows else max(flows, default=None)
        if flow is not None:
            fill = min(self.queue.props.current_level_bytes / self.queue.props.max_size_bytes, 1.0)
            self.call("SetStream", GLib.Variant("(sssqsqtd)", (STREAM, "tcp", *flow, self.bitrate, fill)))
        elif self.flow is not None:
            self.call("RemoveStream", GLib.Variant("(s)", (STREAM,)))
        self.flow = flow
        return True

    def call(self, method: str, arguments: GLib.Variant) -> None:
        flags = Gio.DBusCallFlags.NONE
        self.bus.call(SHAPER, SHAPER_PATH, SHAPER, method, arguments, None, flags, -1, None, self.on_reply)

    def on_reply(self, bus: Gio.DBusConnection, result: Gio.AsyncResult) -> None:
        try:
            bus.call_finish(result)
        except GLib.Error as error:
            if error.message != self.complaint:
                print(f"playing without shaping: {error.message}", file=sys.stderr)
            self.complaint = error.message


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="what to play, such as http://example.org/song.ogg")
    parser.add_argument("--buffer", type=int, default=750_000, metavar="BYTES", help="default: %(default)s")
    parser.add_argument(
        "--output",
        default="decodebin ! audioconvert ! audioresample ! autoaudiosink",
        metavar="ELEMENTS",
        help="the pipeline behind the buffer; default: %(default)s",
    )
    options = parser.parse_args()
    if not 0 < options.buffer < 2**32:
        parser.error("give a --buffer of at least 1 byte and less than 4 GiB")
    Gst.init(None)
    try:
        bus = Gio.bus_get_sync(Gio.BusType.SYSTEM)
        bus.set_exit_on_close(False)
        failure = Player(bus, options.url, options.buffer, options.output).play()
    except GLib.Error as error:
        failure = error.message
    return None if failure is None else f"cannot play {options.url}: {failure}"


if __name__ == "__main__":
    sys.exit(main())
