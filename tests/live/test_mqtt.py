import json
import re

import pytest
from live.servers import close_connection, create_http_wav_handler, find_free_port, wait_until
from tone_model import generate_tones

from auricle.core.classes import SoundClass
from auricle.core.errors import InputError, UsageError
from auricle.live.messages import Reading
from auricle.live.outputs import mqtt
from auricle.live.outputs.mqtt import MqttPublisher
from auricle.live.outputs.mqtt_device import MqttDevice

DOG_TOPIC, CAT_TOPIC = "auricle/hall/audio/Dog", "auricle/hall/audio/Cat"
PROCESS_TOPIC, SOURCE_TOPIC = "auricle/hall/available", "auricle/hall/source"
BARK_AUDIO = generate_tones(3, ("Dog", 1, 3))


def get_configs(subscriber):
    return {
        topic: json.loads(text)
        for topic, text in subscriber.latest_payloads.items()
        if topic.endswith("/config") and text
    }


@pytest.fixture
def broker(start_broker):
    return start_broker()


@pytest.fixture
def active_session(broker, start_server, start_session, detector):
    """A listener in the middle of an event."""
    with MqttPublisher(f"mqtt://{broker.address}", detector.classes, "hall") as publisher:
        session = start_session(
            f"http://{start_server(create_http_wav_handler(BARK_AUDIO)).address}", publisher, timeout=60
        )
        wait_until(lambda: broker.subscribe_all().latest_payloads.get(DOG_TOPIC) == "ON")
        yield session
        session.close()


def test_configs_and_states_are_retained_but_events_are_not(broker, active_session):
    subscriber = broker.subscribe_all()
    configs = get_configs(subscriber)
    assert sorted(topic.split("/")[1] for topic in configs) == ["binary_sensor"] * 4 + ["event", "sensor"]
    assert len({config["unique_id"] for config in configs.values()}) == 6
    for config in configs.values():
        assert config["availability_mode"] == "all"
        assert [subscriber.latest_payloads[entry["topic"]] for entry in config["availability"]] == ["online", "online"]
        assert (config["state_topic"] in subscriber.latest_payloads) == ("event_types" not in config)
    dog = configs["homeassistant/binary_sensor/auricle-hall-Dog/config"]
    assert (dog["default_entity_id"], dog["device_class"]) == ("binary_sensor.auricle_hall_dog", "sound")
    assert (subscriber.latest_payloads[dog["state_topic"]], subscriber.latest_payloads[CAT_TOPIC]) == ("ON", "OFF")
    assert -70 < float(subscriber.latest_payloads["auricle/hall/audio/dBFS"]) < 0


def test_configs_and_states_are_republished_after_broker_restart(broker, active_session, caplog):
    broker.stop()
    broker.start()
    subscriber = broker.subscribe_all()
    wait_until(lambda: subscriber.latest_payloads.get(PROCESS_TOPIC) == "online")
    assert [subscriber.latest_payloads[topic] for topic in (DOG_TOPIC, CAT_TOPIC, SOURCE_TOPIC)] == [
        "ON",
        "OFF",
        "online",
    ]
    assert len(get_configs(subscriber)) == 6
    wait_until(lambda: [line.split()[0] for line in caplog.messages] == ["Disconnected", "Reconnected"])


def test_event_that_ends_during_broker_outage_is_off_after_reconnect(broker, active_session):
    broker.stop()
    active_session.close()
    broker.start()
    subscriber = broker.subscribe_all()
    wait_until(lambda: subscriber.latest_payloads.get(PROCESS_TOPIC) == "online")
    assert subscriber.get_payloads(DOG_TOPIC) == ["OFF"]


def test_configs_and_states_are_republished_when_home_assistant_starts(broker, active_session):
    subscriber = broker.subscribe_all()
    subscriber.messages.clear()
    subscriber.client.publish("homeassistant/status", b"\xff")
    subscriber.client.publish("homeassistant/status", "online")
    wait_until(lambda: PROCESS_TOPIC in subscriber.latest_payloads)
    assert (len(get_configs(subscriber)), subscriber.get_payloads(DOG_TOPIC), subscriber.get_payloads(CAT_TOPIC)) == (
        6,
        ["ON"],
        ["OFF"],
    )


def test_source_disconnect_turns_sensors_off(broker, start_server, start_session, detector):
    subscriber = broker.subscribe_all()
    with MqttPublisher(broker.address, detector.classes, "hall") as publisher:
        start_session(
            f"http://{start_server(create_http_wav_handler(BARK_AUDIO, close_connection), close_connection).address}",
            publisher,
        )
        wait_until(lambda: subscriber.get_payloads(SOURCE_TOPIC) == ["offline", "online", "offline"])
        assert (subscriber.get_payloads(DOG_TOPIC), subscriber.latest_payloads[PROCESS_TOPIC]) == (
            ["OFF", "ON", "OFF"],
            "online",
        )
    wait_until(lambda: subscriber.latest_payloads[PROCESS_TOPIC] == "offline")
    assert [json.loads(event)["event_type"] for event in subscriber.get_payloads("auricle/hall/event")] == ["Dog"]


def test_sensor_of_deselected_class_is_removed(broker):
    with MqttPublisher(broker.address, ["Dog", "Cat"], "hall"):
        pass
    subscriber = broker.subscribe_all()
    with MqttPublisher(broker.address, ["Dog"], "hall"):
        wait_until(lambda: subscriber.latest_payloads[CAT_TOPIC] == "")
    assert sorted(config["name"] for config in get_configs(broker.subscribe_all()).values()) == [
        "Dog",
        "Level",
        "Sound",
    ]


@pytest.mark.parametrize("in_environment", [False, True])
def test_tls_login_with_special_characters_in_password(start_broker, certificate, monkeypatch, in_environment):
    password = "p#a@s%s"
    broker = start_broker(login=("ear", password), certificate=certificate)
    monkeypatch.setenv("AURICLE_MQTT_PASSWORD", password * in_environment)
    url = f"mqtts://ear{'' if in_environment else f':{password}'}@{broker.address}"
    with MqttPublisher(url, ["Dog"], ca_file=certificate):
        pass
    with pytest.raises(InputError, match="certificate is not trusted"), MqttPublisher(url, ["Dog"]):
        pass
    with pytest.raises(InputError, match="mqtts://"), MqttPublisher(f"mqtt://{broker.address}", ["Dog"]):
        pass


@pytest.mark.parametrize(
    ("url", "expected_message"),
    [
        ("mqtt://ear:secret#%@{broker}", "refused the login"),
        ("mqtt://{broker}", "needs a login"),
        ("mqtt://ear:secret@127.0.0.1:{closed_port}", "Connection refused"),
    ],
)
def test_mqtt_connection_error_exits_with_status_1(start_broker, cli, tone_model, url, expected_message):
    broker = start_broker(login=("ear", "right"))
    result = cli(
        "listen", "-", "--model", tone_model, "--mqtt", url.format(broker=broker.address, closed_port=find_free_port())
    )
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
    assert expected_message in result.err
    assert "secret" not in result.err


def test_arbitrary_names_give_valid_distinct_topics():
    devices = [
        MqttDevice(name, ["Baby's cry", "犬", "猫", "a/#+"]) for name in ("Küche", "厨房", "客厅", "Up/stairs #2", "+")
    ]
    configs = [pair for device in devices for pair in device.build_configs().items()]
    assert all(re.fullmatch(r"homeassistant/\w+/[a-zA-Z0-9_-]+/config", topic) for topic, _ in configs)
    assert all(re.fullmatch(r"auricle/[\w-]+/(event|audio/[\w-]+)", config["state_topic"]) for _, config in configs)
    assert len({config["state_topic"] for _, config in configs}) == len(configs) == 30
    assert configs[0][1]["device"]["name"] == "Küche"


@pytest.mark.parametrize("classes", [["door bell", "door/bell"], ["dBFS"]])
def test_classes_with_colliding_topics_are_rejected(classes):
    with pytest.raises(UsageError, match="share an MQTT topic"):
        MqttDevice("hall", classes)


def test_sensors_expire_unless_states_are_refreshed(broker, monkeypatch):
    subscriber = broker.subscribe_all()
    interval = mqtt.REFRESH_INTERVAL_SECONDS
    monkeypatch.setattr(mqtt, "REFRESH_INTERVAL_SECONDS", 0)
    with MqttPublisher(broker.address, ["Dog"], "hall") as publisher:
        for _ in range(3):
            publisher.send(Reading(-40, {"Dog": 0}, {}))
        wait_until(lambda: subscriber.get_payloads(DOG_TOPIC) == ["OFF"] * 4)
        wait_until(lambda: len(subscriber.get_payloads("auricle/hall/audio/dBFS")) >= 3)
    sensors = [config for topic, config in get_configs(subscriber).items() if "sensor/" in topic]
    assert [config["expire_after"] > 2 * interval for config in sensors] == [True, True]


def test_device_class_comes_from_class_metadata():
    configs = MqttDevice("hall", [SoundClass(name="Beep", device_class="smoke"), "Dog"]).build_configs()
    assert [config["device_class"] for config in configs.values() if "device_class" in config] == ["smoke", "sound"]
