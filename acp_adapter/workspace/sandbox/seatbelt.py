"""Renders a policy as arguments for macOS's sandbox-exec. In its profile, the last rule that matches decides."""

from acp_adapter.workspace.sandbox.policy import SandboxPolicy

# Other programs could be asked to act for the command, so only the services that ordinary tools need are reachable.
_CONFINED = """\
(deny file-write* mach-lookup appleevent-send signal network*)
(allow signal (target same-sandbox))
(allow file-write* (literal "/dev/null") (literal "/dev/zero") (literal "/dev/ptmx") (subpath "/dev/fd"))
(allow file-write* (literal "/dev/stdout") (literal "/dev/stderr"))
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo") (global-name "com.apple.system.logger")
  (global-name "com.apple.system.notification_center") (global-name "com.apple.bsd.dirhelper"))"""
_LOOPBACK = """\
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))"""
_NETWORK = """\
(allow network-bind network-inbound (local ip))
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.configd") (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.trustd.agent"))"""
_RULES = {
    "read": "(allow file-read-data {0}) (deny file-write* {0})",
    "write": "(allow file-read-data file-write* {0})",
    "hidden": "(deny file-read-data file-write* {0})",
}


def arguments(policy: SandboxPolicy) -> list[str]:
    """Paths are passed as parameters, so that no file's name is read as part of the profile."""
    rules, parameters = ["(version 1)", "(allow default)"], list[str]()
    if policy.confined:
        rules += (_CONFINED, _NETWORK if policy.network else _LOOPBACK)
    for number, place in enumerate(policy.places[1:]):
        parameters += ("-D", f"P{number}={place.path}")
        rules.append(_RULES[place.access].format(f'(subpath (param "P{number}"))'))
    variables = (f"{name}={value}" for name, value in policy.env.items())
    return [*parameters, "-p", "\n".join(rules), "/usr/bin/env", *variables]
