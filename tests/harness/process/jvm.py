"""Command lines for the jars that `install.sh` fetches."""

from collections.abc import Mapping

from harness.paths import CACHE

# For a JVM whose start-up time matters more than its speed.
SHORT_LIVED = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")


def java_command(main_class: str, *jvm_flags: str, jars: str = "jars") -> list[str]:
    return [
        *("java", "-cp", f"{CACHE}/classes:{CACHE}/{jars}/*", *jvm_flags),
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        # Keeps the log out of a tool's captured output.
        "-Dorg.slf4j.simpleLogger.cacheOutputStream=true",
        "-Dslf4j.internal.verbosity=ERROR",
        main_class,
    ]


def properties(settings: Mapping[str, object]) -> str:
    return "".join(f"{key}={value}\n" for key, value in settings.items())
