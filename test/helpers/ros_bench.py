"""A test's own ROS node, and the product's processes that it talks to over DDS."""

import array
import signal
import subprocess
import sys
import time
import uuid

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.msg import Parameter as ParameterMessage
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from sensor_msgs.msg import CompressedImage, Image
from support import raw_image
from vision_msgs.msg import Detection2DArray

from uw_perception.imaging.codecs import encode_jpeg


def image_message(pixels, encoding="bgr8", **options):
    fields = vars(raw_image(pixels, encoding, **options))
    return Image(**fields | {"data": array.array("B", fields["data"])})


def jpeg_message(pixels):
    return CompressedImage(format="jpeg", data=array.array("B", encode_jpeg(pixels)))


class Bench:
    def __init__(self, folder):
        self.namespace = f"/t{uuid.uuid4().hex[:8]}"
        self.node = rclpy.create_node("bench", namespace=self.namespace)
        self.processes = []
        self._log = folder / "processes.log"
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)
        self._reports = self.listen(DiagnosticArray, "/diagnostics")
        self._seconds = 0
        self._clients = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            if process.poll() is None:
                process.send_signal(signal.SIGCONT)
                process.send_signal(signal.SIGINT)
            try:
                process.wait(15)
            finally:
                process.kill()
        self._executor.shutdown()
        self.node.destroy_node()

    @property
    def log(self):
        return self._log.read_text() if self._log.exists() else ""

    def spawn(self, *words, **options):
        with self._log.open("a") as log:
            self.processes.append(subprocess.Popen(list(map(str, words)), stdout=log, stderr=log, **options))
        return self.processes[-1]

    def start(self, *words, **options):
        return self.spawn(
            sys.executable, "-m", "uw_perception", *words, "--ros-args", "-r", f"__ns:={self.namespace}", **options
        )

    def start_node(self, *remappings, **parameters):
        words = [word for name, value in parameters.items() for word in ("-p", f"{name}:={value}")]
        return self.start("node", "--ros-args", *words, *(word for rule in remappings for word in ("-r", rule)))

    def listen(self, message_type, topic, qos=100):
        heard = []
        self.node.create_subscription(message_type, topic, heard.append, qos)
        return heard

    def spin(self, seconds):
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._executor.spin_once(timeout_sec=left)

    def until(self, condition, meanwhile=lambda: None, seconds=60, step=0.05):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, f"timed out; the log says:\n{self.log}"
            meanwhile()
            self.spin(step)
        return result

    def send(self, publisher, message):
        self._seconds += 1
        message.header.stamp.sec, message.header.frame_id = self._seconds, "optical"
        publisher.publish(message)
        return self._seconds

    def answer(self, publisher, message, heard):
        """Repeat a frame until it is answered."""
        first = self._seconds + 1
        answers = self.until(
            lambda: [m for m in heard if m.header.stamp.sec >= first], lambda: self.send(publisher, message)
        )
        return answers[0]

    def status(self, wanted, meanwhile=lambda: None):
        """Wait for a fresh diagnostic status, as a dict, that satisfies `wanted`."""
        self._reports.clear()

        def matching():
            statuses = [status for report in self._reports for status in report.status]
            flat = [
                {"name": s.name, "level": ord(s.level), "message": s.message} | {v.key: v.value for v in s.values}
                for s in statuses
            ]
            return [status for status in flat if wanted(status)]

        return self.until(matching, meanwhile)[0]

    def call(self, service_type, name, **fields):
        if (client := self._clients.get((name, len(self.processes)))) is None or not client.service_is_ready():
            client = self._clients[name, len(self.processes)] = self.node.create_client(
                service_type, f"uw_detector/{name}"
            )
            self.until(client.service_is_ready)
            self.spin(0.3)  # a reply is lost if the server has not yet matched the client
        future = client.call_async(service_type.Request(**fields))
        self.until(future.done, step=0.005)
        return future.result()

    def change_state(self, transition):
        return self.call(ChangeState, "change_state", transition=Transition(id=transition)).success

    def get_parameters(self, *names):
        values = self.call(GetParameters, "get_parameters", names=names).values
        return [Parameter.from_parameter_msg(ParameterMessage(value=value)).value for value in values]

    def set_parameters(self, **values):
        """One request, whose parameters ROS sets one by one."""
        messages = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        return self.call(SetParameters, "set_parameters", parameters=messages).results

    def set_parameter(self, name, value):
        return self.set_parameters(**{name: value})[0]


class Feed:
    def __init__(self, bench, image, name="camera"):
        self.bench, self.message = bench, image_message(image)
        self.publisher = bench.node.create_publisher(Image, f"{name}/image_raw", 5)
        self.heard = bench.listen(Detection2DArray, f"{name}/detections")

    def send(self):
        return self.bench.send(self.publisher, self.message)

    def answer(self):
        return self.bench.answer(self.publisher, self.message, self.heard)
