#!/bin/bash
# The boot test's checks, run as root by a unit of the guest. The argument names the boot.
# A check is a function, all of whose commands must succeed. ttyS1 carries the output, and ttyS2 the report.
# shellcheck disable=SC2317 # The checks are called by name.

library=/usr/lib/busway/libbusway.so
# Stands for a library that a service preloads for reasons of its own. Nothing here links it.
other_library=libanl.so.1
failures=0

check() {
    local name started
    for name; do
        started=$SECONDS
        (
            # The trace stays out of what the checks capture.
            exec {BASH_XTRACEFD}>&2
            set -ex
            "$name"
        ) &>/run/check.log
        # shellcheck disable=SC2181 # In a condition, the subshell would ignore set -e.
        if (($? == 0)); then
            echo "ok      ${name//_/ } ($((SECONDS - started)) s)"
        else
            echo "FAILED  ${name//_/ }"
            tail -n 15 /run/check.log | sed 's/^/        /'
            failures=$((failures + 1))
        fi
    done
}

eventually() {
    local deadline=$((SECONDS + 60))
    until "$@"; do
        ((SECONDS < deadline)) || return
        sleep 0.3
    done
}

not() { ! "$@"; }
prints() { [[ $("${@:2}" 2>&1) == *$1* ]]; }
as_user() { setpriv --reuid=user --regid=user --clear-groups env HOME=/home/user XDG_RUNTIME_DIR=/run/user/1000 "$@"; }
show() { systemctl show --value --property="$2" "$1"; }
pid_of() { show "$1" MainPID; }
user_bus_pid() { as_user systemctl --user show --value --property=MainPID dbus; }
program_of() { readlink "/proc/$(pid_of "$1")/exe"; }
driver() { busctl call org.freedesktop.DBus /org/freedesktop/DBus org.freedesktop.DBus "$@"; }
is_owned() { prints true driver NameHasOwner s "$1"; }
# Without `input`, jq 1.6 succeeds when a command before it has failed and printed nothing.
holds() { jq --exit-status --null-input "input | ($1)"; }
status() { busdctl --system status --json | holds "$1"; }
call() { dbus-send --system --print-reply --dest="$1" / "test.Echo.$2"; }
niceness() { cut -d' ' -f19 "/proc/$1/stat"; }
has_loaded() { grep -qF "$2" "/proc/$(pid_of "$1")/maps"; }
init_holds_socket() { prints "socket:[[]$1]" ls -l /proc/1/fd; }
# The guest has no network, so a TCP socket is a lane.
has_lane() { getfattr -n system.sockprotoname "/proc/$1/fd/"* 2>/dev/null | grep '"TCP"'; }

# serve NAME SETTING...: runs a service that owns test.NAME and answers every call.
serve() {
    printf '%s\n' '[Service]' "BusName=test.$1" "ExecStart=dbus-test-tool echo --system --name=test.$1" "${@:2}" \
        >"/etc/systemd/system/$1.service"
    systemctl start "$1"
}

restart() {
    systemctl daemon-reload
    systemctl restart "$@"
}

# Whatever became of the units, the bus of the boot goes on alone, with systemd on it.
the_running_bus_is_undisturbed() {
    driver GetId | cmp - /run/bus-id
    [[ $(pid_of dbus) == "$(</run/bus-pid)" ]]
    is_owned org.freedesktop.systemd1
}

note_the_running_bus() {
    eventually is_owned org.freedesktop.systemd1
    driver GetId >/run/bus-id
    pid_of dbus >/run/bus-pid
}

the_boot_completes_on_busd() {
    [[ $(timeout 180 systemctl is-system-running --wait) == running ]]
    [[ $(show dbus Id) == busd.service && $(program_of dbus) == /usr/bin/busd ]]
    note_the_running_bus
}

the_bus_is_accelerated_and_tells_any_user() {
    as_user busdctl --system status --json | holds '., .accelerated'
}

the_bus_is_favoured_and_powerless() {
    local pid
    pid=$(pid_of dbus)
    [[ $(niceness "$pid") == -10 && $(<"/proc/$pid/oom_score_adj") == -900 ]]
    grep -E '^Max open files +1048576' "/proc/$pid/limits"
    grep -P "^Uid:(\t$(id -u messagebus)){4}$" "/proc/$pid/status"
    grep -P '^CapPrm:\t0+$' "/proc/$pid/status"
    grep -P '^NoNewPrivs:\t1$' "/proc/$pid/status"
}

a_service_that_started_before_the_bus_has_the_lane() {
    (($(show systemd-networkd ExecMainStartTimestampMonotonic) < $(show dbus ActiveEnterTimestampMonotonic)))
    eventually is_owned org.freedesktop.network1
    has_lane "$(pid_of systemd-networkd)"
}

systemd_activates_a_service() {
    not is_owned org.freedesktop.hostname1
    busctl get-property org.freedesktop.hostname1 /org/freedesktop/hostname1 org.freedesktop.hostname1 Hostname
    systemctl is-active systemd-hostnamed
}

a_user_has_a_bus() {
    systemctl start user@1000
    eventually prints org.freedesktop.systemd1 as_user busctl --user list --acquired
    [[ $(readlink "/proc/$(user_bus_pid)/exe") == /usr/bin/busd ]]
    prints 'NoNewPrivs:	0' as_user systemd-run --user --wait --pipe cat /proc/self/status
    as_user systemctl --user reload dbus
}

# Before any check that sends messages in bulk.
the_kernel_has_carried_most_messages_between_clients() {
    has_lane 1
    busdctl --system --no-pager status >/dev/ttyS1
    status '.messages.kernel > .messages.relayed'
}

a_reload_brings_new_policy_and_services() {
    cat >/etc/dbus-1/system.d/test.conf <<'POLICY'
<busconfig><policy context="default">
  <allow own_prefix="test"/>
  <allow send_destination_prefix="test"/>
  <deny send_interface="test.Echo" send_member="Forbidden"/>
</policy></busconfig>
POLICY
    local user
    for user in nobody root; do
        printf '%s\n' '[D-BUS Service]' "Name=test.$user" "User=$user" \
            "Exec=/usr/bin/dbus-test-tool echo --system --name=test.$user" \
            >"/usr/share/dbus-1/system-services/test.$user.service"
    done
    systemctl reload dbus
    prints test.nobody driver ListActivatableNames
}

a_service_without_a_unit_runs_as_its_user_and_unhindered() {
    local user pid
    for user in nobody root; do
        call "test.$user" Allowed
        pid=$(driver GetConnectionUnixProcessID s "test.$user" | cut -d' ' -f2)
        [[ $(stat -c %U "/proc/$pid") == "$user" && $(niceness "$pid") == 0 && $(<"/proc/$pid/oom_score_adj") == 0 ]]
        grep -E '^Max open files +1024 ' "/proc/$pid/limits"
        grep -P '^NoNewPrivs:\t0$' "/proc/$pid/status"
    done
    [[ $(grep CapEff "/proc/$pid/status") == "$(grep CapEff /proc/self/status)" ]]
    touch "/proc/$pid/root/usr/written"
}

a_hardened_unit_has_the_lane() {
    serve hardened User=daemon SystemCallFilter=@system-service 'SystemCallFilter=~@privileged @resources' \
        RestrictAddressFamilies=AF_UNIX PrivateNetwork=yes IPAddressDeny=any MemoryDenyWriteExecute=yes \
        ProtectSystem=strict PrivateUsers=yes
    the_kernel_carries_calls_to_the_hardened_unit
}

the_kernel_carries_calls_to_the_hardened_unit() {
    local before
    before=$(status .messages.kernel)
    busdctl run -- dbus-test-tool spam --system --dest=test.hardened --count=100
    status ".messages.kernel - $before > 100"
}

a_unit_that_is_refused_the_lane_works_without() {
    serve refused User=user SystemCallFilter=@system-service RestrictAddressFamilies=AF_UNIX
    call test.refused Allowed
    not has_lane "$(pid_of refused)"
}

policy_denies_on_the_lane_and_the_journal_names_the_rule() {
    call test.hardened Allowed
    prints AccessDenied call test.hardened Forbidden
    prints AccessDenied call test.hardened Forbidden
    prints 'Access denied' as_user busctl call org.freedesktop.DBus / org.freedesktop.DBus RequestName su org.example 0
    eventually prints system.d/test.conf journalctl --unit=busd --output=verbose
}

busdctl_shows_units_rules_and_the_denying_line() {
    busdctl --system --json status test.hardened | holds '.unit == "hardened.service" and .lane == "inline"'
    busdctl --system --json rules org.freedesktop.login1 | holds 'any(.rules[]; .kernel == "held")'
    prints system.d/test.conf:4 busdctl --system explain --as user call test.hardened / test.Echo Forbidden
    prints sk_msg busdctl --system programs
    as_user busdctl --system --json rules | holds '(.complete | not) and all(.rules[]; .pid != 1)'
}

busdctl_finds_no_unsafe_rule_in_systemd() {
    busdctl --system audit
    busdctl --system --json audit | holds '.complete and .rules > 0'
    as_user busdctl --user audit
}

init_keeps_its_stored_descriptors_and_regains_the_lane_after_a_reexec() {
    # The journal stores each service's output with init. Their number falls whenever an idle service exits.
    local stream
    stream=$(grep -l '^UNIT=hardened.service$' /run/systemd/journal/streams/*)
    init_holds_socket "${stream##*:}"
    systemctl daemon-reexec
    eventually as_user systemctl is-active dbus
    has_lane 1
    init_holds_socket "${stream##*:}"
    prints passed systemd-run --wait --pipe echo passed
}

busdctl_accelerates_units_and_keeps_their_own_preload() {
    mv /etc/ld.so.preload /run
    serve plain
    serve own "Environment=LD_PRELOAD=$other_library"
    not has_lane "$(pid_of plain)"
    busdctl accelerate plain own
    restart plain own
    has_lane "$(pid_of plain)"
    has_lane "$(pid_of own)"
    has_loaded own "$other_library"
    busdctl accelerate --undo plain own
    restart plain own
    not has_loaded plain "$library"
    not has_loaded own "$library"
    has_loaded own "$other_library"
}

busdctl_accelerates_all_units_but_those_undone() {
    busdctl accelerate --all
    busdctl accelerate --undo plain
    restart plain own hardened
    has_lane "$(pid_of hardened)"
    has_lane "$(pid_of own)"
    not has_loaded plain "$library"
    prints "$library" show dbus UnsetEnvironment
    as_user busdctl accelerate --user --all
    as_user systemctl --user daemon-reload
    prints "$library" as_user systemd-run --user --wait --pipe printenv LD_PRELOAD
}

no_unit_has_failed() {
    [[ $(systemctl is-system-running) == running ]]
}

is_new() { [[ /proc/$1/exe -ef /usr/bin/busd ]]; }
# Each start of a unit has an id of its own. An idle service may exit at any time.
invocations() { find /run/systemd/units -name 'invocation:*.service' -printf '%f %l\n' | sort; }
owners() { for name in systemd1 login1 network1; do driver GetNameOwner s "org.freedesktop.$name"; done; }

an_upgrade_replaces_the_bus_and_restarts_no_unit() {
    local pid before file
    pid=$(pid_of dbus)
    file=$(stat -c %i /usr/bin/busd)
    eventually is_owned org.freedesktop.login1
    eventually is_owned org.freedesktop.network1
    before=$(owners)
    invocations >/run/invocations
    grep -F systemd-logind /run/invocations
    dpkg --install /root/busway.deb
    [[ $(stat -c %i /usr/bin/busd) != "$file" && $(owners) == "$before" && ! -e /run/reboot-required ]]
    [[ -z $(invocations | comm -13 /run/invocations -) ]]
    the_running_bus_is_undisturbed
    status '.reexecutions == 1'
    is_new "$pid"
    for pid in $(<"/proc/$pid/task/$pid/children"); do
        [[ $(<"/proc/$pid/comm") != busd-* ]] || eventually is_new "$pid"
    done
}

the_upgraded_bus_is_as_before_and_its_clients_keep_the_lane() {
    the_bus_is_favoured_and_powerless
    has_lane 1
    the_kernel_carries_calls_to_the_hardened_unit
    # The new launcher starts them anew.
    for user in nobody root; do
        kill "$(driver GetConnectionUnixProcessID s "test.$user" | cut -d' ' -f2)"
        eventually not is_owned "test.$user"
    done
    a_service_without_a_unit_runs_as_its_user_and_unhindered
    systemctl reload dbus
    is_new "$(user_bus_pid)"
    as_user busdctl --user status --json | holds '.reexecutions == 1'
    as_user busctl --user status org.freedesktop.systemd1
    no_unit_has_failed
}

an_upgrade_that_the_bus_refuses_says_why_and_asks_for_a_reboot() {
    echo '<busconfig><unknown/></busconfig>' >/etc/dbus-1/system-local.conf
    dpkg --install /root/busway.deb &>/run/dpkg.log
    rm /etc/dbus-1/system-local.conf
    grep 'the system bus goes on as it was: .*system-local.conf' /run/dpkg.log
    rm /run/reboot-required
    not is_new "$(pid_of dbus)"
    the_running_bus_is_undisturbed
    # A helper that has itself taken over starts the next.
    busdctl --system reexec
    is_new "$(pid_of dbus)"
    the_kernel_carries_calls_to_the_hardened_unit
}

a_purge_brings_dbus_daemon_back_and_leaves_nothing() {
    echo "$library" >/etc/ld.so.preload
    dpkg --purge busway
    the_running_bus_is_undisturbed
    [[ $(show dbus FragmentPath) == */lib/systemd/system/dbus.service ]]
    not grep -r busway /etc/ld.so.preload /etc/systemd
    [[ -z $(find /etc/systemd -lname '*busd*') && ! -e /var/lib/busway && ! -e /run/dbus/system_bus_socket.inline ]]
    as_user systemctl --user daemon-reload
    as_user busctl --user status org.freedesktop.systemd1
    systemctl restart dbus
    [[ $(program_of dbus) == /usr/bin/dbus-daemon ]]
    note_the_running_bus
}

the_package_does_not_take_over_a_broken_or_mediated_bus() {
    echo '<busconfig><unknown/></busconfig>' >/etc/dbus-1/system-local.conf
    prints "--check-config' failed" dpkg --install /root/busway.deb
    echo '<busconfig><apparmor mode="required"/></busconfig>' >/etc/dbus-1/system-local.conf
    prints 'SELinux or AppArmor' dpkg --install /root/busway.deb
    rm /etc/dbus-1/system-local.conf
    [[ -z $(find /etc/systemd -lname '*busd*') && $(show dbus Id) == dbus.service ]]
}

installing_leaves_the_old_bus_running() {
    rm -f /run/reboot-required
    dpkg --install /root/busway.deb
    [[ $(show dbus Id) == busd.service && -e /run/reboot-required ]]
    the_running_bus_is_undisturbed
}

the_kernel_command_line_turns_the_lane_off() {
    status '., (.cause | contains("busway.accel=off")) and .peers.inline == 0 and .messages.relayed > 0'
    eventually is_owned org.freedesktop.network1
    # The library would wait 15 seconds for an inline socket that nobody serves.
    timeout 10 busctl status
}

a_purge_brings_dbus_broker_back() {
    dpkg --purge busway
    the_running_bus_is_undisturbed
    [[ $(show dbus Id) == dbus-broker.service && $(readlink /etc/systemd/user/dbus.service) == */dbus-broker.service ]]
    grep dbus.service /var/lib/systemd/deb-systemd-helper-enabled/dbus-broker.service.dsh-also
    systemctl restart dbus
    [[ $(program_of dbus) == /usr/bin/dbus-broker-launch ]]
    note_the_running_bus
}

busd_stays_chosen_when_dbus_broker_is_purged() {
    dpkg --purge dbus-broker
    [[ $(show dbus Id) == busd.service && $(readlink /etc/systemd/user/dbus.service) == */busd.service ]]
    the_running_bus_is_undisturbed
}

exec &>/dev/ttyS1
stty -opost <&1
case $1 in
accelerated)
    check the_boot_completes_on_busd \
        the_bus_is_accelerated_and_tells_any_user \
        the_bus_is_favoured_and_powerless \
        a_service_that_started_before_the_bus_has_the_lane \
        systemd_activates_a_service \
        a_user_has_a_bus \
        the_kernel_has_carried_most_messages_between_clients \
        a_reload_brings_new_policy_and_services \
        a_service_without_a_unit_runs_as_its_user_and_unhindered \
        a_hardened_unit_has_the_lane \
        a_unit_that_is_refused_the_lane_works_without \
        policy_denies_on_the_lane_and_the_journal_names_the_rule \
        busdctl_shows_units_rules_and_the_denying_line \
        busdctl_finds_no_unsafe_rule_in_systemd \
        init_keeps_its_stored_descriptors_and_regains_the_lane_after_a_reexec \
        busdctl_accelerates_units_and_keeps_their_own_preload \
        busdctl_accelerates_all_units_but_those_undone \
        no_unit_has_failed \
        an_upgrade_replaces_the_bus_and_restarts_no_unit \
        the_upgraded_bus_is_as_before_and_its_clients_keep_the_lane \
        an_upgrade_that_the_bus_refuses_says_why_and_asks_for_a_reboot \
        a_purge_brings_dbus_daemon_back_and_leaves_nothing \
        the_package_does_not_take_over_a_broken_or_mediated_bus \
        installing_leaves_the_old_bus_running
    ;;
turned_off)
    check the_boot_completes_on_busd \
        the_kernel_command_line_turns_the_lane_off \
        systemd_activates_a_service \
        an_upgrade_replaces_the_bus_and_restarts_no_unit \
        a_purge_brings_dbus_broker_back \
        installing_leaves_the_old_bus_running \
        busd_stays_chosen_when_dbus_broker_is_purged
    ;;
*) check "unknown_scenario_$1" ;;
esac
if ((failures > 0)); then
    systemctl --failed
    journalctl --boot --output=short-monotonic --lines=100 _COMM=busd + PRIORITY={0..4}
fi
# Changing a terminal's settings waits until its output has left.
stty opost <&1
printf 'preempt %s\nstatus %d\n' "$(</sys/kernel/debug/sched/preempt)" "$((failures > 0))" >/dev/ttyS2
poweroff --force --force
