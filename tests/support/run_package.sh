#!/bin/bash
# Stands in for one of Huawei's .run packages, with the flags, exit statuses, files and order of work of the
# driver's install scripts. packages.py sets the variables below. It changes nothing outside $root and $etc.
component=@component@ version=@version@ behaviour=@behaviour@ payload=@payload@ root=@root@ etc=@etc@
record=$etc/ascend_install.info state=$root/usr/local/stand-in
recorded() { sed -n "s/^$1=//p" "$record" 2>/dev/null | grep . || echo "$2"; }
place=$(recorded "${component^}_Install_Path_Param" /usr/local/Ascend) user=$(recorded UserName HwHiAiUser)
home=$root$place/$component
mkdir -p "$state" "$root/var/log/ascend_seclog"
echo "$component $version $*" >>"$state/runs"
fail() {
  printf '[ERROR]\033[31m%s \033[0m\n' "$1" | tee -a "$root/var/log/ascend_seclog/ascend_install.log"
  exit 1
}

[ "$behaviour" != corrupt ] || { echo "Error in MD5 checksums"; exit 2; } # the archive's own status
[[ " $* " == *" --full "* || " $* " == *" --upgrade "* ]] || fail "ERR_NO:0x0004;ERR_DES:no install type"
[[ " $* " != *" --upgrade "* || " $* " != *" --install-for-all "* ]] || fail "ERR_NO:0x0004;ERR_DES:bad flags"
[[ " $* " == *" --quiet "* || ! -e $home/version.info ]] || fail "it would ask a question for ever"
while [ -e "$state/slow" ]; do sleep 0.05; done

if [ "$component" = firmware ]; then
  [ -s "$state/loaded" ] || fail "no driver answers"
  [ "$behaviour" != fail ] || fail "Failed to upgrade the firmware"
  mkdir -p "$home" && echo "Version=$version" >"$home/version.info"
  echo "Firmware package installed successfully! Reboot needed for installation/upgrade to take effect!"
  exit 0
fi

grep -q "^$user:" "$etc/passwd" || fail "ERR_NO:0x0091;ERR_DES:$user not exists!"
[[ $user != root || " $* " == *" --upgrade "* || " $* " == *" --install-username=root "* ]] ||
  fail "ERR_NO:0x0091;ERR_DES:username not permission for root"
if ls -l "$root"/proc/[0-9]*/fd 2>/dev/null | grep -q /dev/davinci_manager; then
  fail "The davinci nodes are occupied by some processes"
fi
# The old driver goes first, and a failure brings nothing back.
rm -rf "$home" "$state/loaded"
printf '%s\n' "UserName=$user" "UserGroup=$user" "Driver_Install_Path_Param=$place" >"$record"
[ "$behaviour" != fail ] || fail "Dkms install failed"
mkdir -p "$home" && echo "Version=$version" >"$home/version.info"
[ -z "$payload" ] || cp -r "$payload/$(cat /run/node-name)/usr/local/Ascend/driver/." "$home"
echo Driver_Install_Status=complete >>"$record"
[ "$behaviour" != reboot ] || { echo "Reboot needed for installation/upgrade to take effect!"; exit 2; }
echo "$version" >"$state/loaded"
if [ -n "$payload" ]; then
  for node in davinci0 davinci_manager devmm_svm hisi_hdc; do
    [ -e "$root/dev/$node" ] || mknod -m 666 "$root/dev/$node" c 1 3
  done
fi
# The real one leaves jobs behind, which set the device nodes' owner and start a service.
if [ "$behaviour" = background ]; then
  { until [ -e "$state/go-on" ]; do sleep 0.05; done && touch "$state/went-on"; } &
fi
echo "Driver package installed successfully! The new version takes effect immediately."
