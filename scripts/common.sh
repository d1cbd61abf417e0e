# shellcheck shell=bash
# What the scripts share: installing packages, and building. Both talk on standard error only.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# install_packages LIST...: installs what is missing of scripts/packages/LIST.txt.
install_packages() {
	local list package wanted=() missing=() sudo=()

	for list; do
		mapfile -t -O "${#wanted[@]}" wanted <"$root/scripts/packages/$list.txt"
	done
	if ! command -v apt-get >/dev/null; then
		[ -f "$root/build/build.ninja" ] ||
			echo "This is not Debian or Ubuntu. Install your system's counterparts of:" \
				"${wanted[*]}" | fold -s >&2
		return
	fi
	for package in "${wanted[@]}"; do
		# shellcheck disable=SC2016 # the braces are dpkg's
		[ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
			missing+=("$package")
	done
	[ ${#missing[@]} -gt 0 ] || return 0
	[ "$(id -u)" = 0 ] || sudo=(sudo)
	if [ ${#sudo[@]} -gt 0 ] && ! command -v sudo >/dev/null; then
		echo "As root, run: apt-get update && apt-get install ${missing[*]}" >&2
		return 1
	fi
	echo "Installing ${missing[*]}" | fold -s >&2
	quietly "${sudo[@]}" apt-get update || true # one broken source need not stop the others
	quietly "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
		apt-get install -y --no-install-recommends "${missing[@]}"
}

# quietly COMMAND...: shows what the command printed only if it fails.
quietly() {
	local printed status=0

	printed=$("$@" 2>&1 </dev/null) || status=$?
	[ $status = 0 ] || grep -vE '^\[[0-9]+/[0-9]+\] |warnings? generated' <<<"$printed" >&2
	return $status
}

# build FOLDER [MESON_OPTION...]
build() {
	local folder=$root/$1

	shift
	if [ ! -f "$folder/build.ninja" ]; then
		echo "Building in ${folder#"$root"/}" >&2
		quietly meson setup "$folder" "$root" "$@"
	elif [ $# -gt 0 ]; then
		quietly meson configure "$folder" "$@"
	fi
	quietly ninja -C "$folder"
}
