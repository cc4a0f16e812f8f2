#!/bin/sh
# Makes a Debian package of an installed tree. DEBFULLNAME and DEBEMAIL name its maintainer.
#   deb.sh TREE VERSION OUTPUT-DIRECTORY
set -eu
umask 022

tree=$(cd "$1" && pwd) version=$2
architecture=$(dpkg --print-architecture)
package=$3/shardring_${version}_$architecture.deb
set -- "$tree/usr/bin/shardctl" "$tree"/usr/lib/*/libshardring.so.1

strip --strip-unneeded "$@"
strip --strip-debug "$tree"/usr/lib/*/libshardring.a
gzip -9n "$tree"/usr/share/man/*/*
install -m 644 "$(dirname "$0")/../../LICENSE" "$tree/usr/share/doc/shardring/copyright"

# dpkg-shlibdeps will not run outside a source package.
mkdir "$tree/DEBIAN" "$tree/debian"
touch "$tree/debian/control"
libraries=$(cd "$tree" && dpkg-shlibdeps -O "$@")
rm -r "$tree/debian"

echo "libshardring 0 shardring (>= $version)" >"$tree/DEBIAN/shlibs"
echo 'activate-noawait ldconfig' >"$tree/DEBIAN/triggers"
cat >"$tree/DEBIAN/control" <<EOF
Package: shardring
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-The shardring developers}${DEBEMAIL:+ <$DEBEMAIL>}
Installed-Size: $(du -sk "$tree/usr" | cut -f1)
Depends: ${libraries#shlibs:Depends=}, postgresql-client, libpq-dev, libsqlite3-dev, libinih-dev
Recommends: pkg-config
Section: database
Priority: optional
Description: sharding for stock PostgreSQL, with online moves
 libshardring routes row keys to PostgreSQL shards by consistent hashing.
 shardctl adds and removes shards while the application keeps writing.
 This package has the program, the library and its development files.
EOF
dpkg-deb --root-owner-group --build "$tree" "$package" >/dev/null
echo "Made $package"
