#!/bin/bash
# Builds the root file system of a bare host, which has nothing of Kubernetes, and the package repositories that such a
# host installs from. `build` sources this file, and defines the variables and functions that are not defined here.
BARE=$CACHE/bare
BARE_PACKAGES=$COMMON_PACKAGES,openssh-server,sudo,cloud-init,dnf,rpm,init-system-helpers,adduser
REPOSITORY=$CACHE/repository
# The repositories also offer empty Kubernetes packages of this newer version. A test fails if the agent installs them
# instead of the cluster's version.
DECOY_VERSION=${KUBERNETES%.*}.99

install_bare_debian() {
  make_root "$BARE" "$BARE_PACKAGES"
  cp "$HERE"/rootfs/etc/{hosts,hostname,resolv.conf} "$BARE/etc/"
  cp -r "$HERE/bare/." "$BARE/"
  adapt_to_namespaces "$BARE"
}

# Packs the folder $3 as version $2 of the package $1, as an .rpm and a .deb. The optional $4 is a package that both
# depend on.
pack() {
  # The .rpm.
  local spec=$CACHE/staging/package.spec
  printf '%s\n' "Name: $1" "Version: $2" 'Release: 1.1' 'Summary: For the lab' 'License: Apache-2.0' 'AutoReqProv: no' \
    "${4:+Requires: $4}" '%description' '%files' >"$spec"
  find "$3" -type f -printf '/%P\n' >>"$spec"
  cp -al "$3" "$3.rpm"
  rpmbuild --quiet -bb --buildroot "$3.rpm" --define "_topdir $CACHE/staging" --define "_rpmdir $REPOSITORY/rpm" \
    --define '_binary_payload w0.ufdio' --define '_build_id_links none' "$spec"
  # The .deb. There is none of containerd.io, because apt gets Debian's own containerd package.
  [[ $1 != containerd.io ]] || return 0
  mkdir "$3/DEBIAN"
  printf '%s\n' "Package: $1" "Version: $2-1.1" "Architecture: $(dpkg --print-architecture)" 'Maintainer: joinwright' \
    "Depends: iptables${4:+, $4}" 'Description: For the lab' >"$3/DEBIAN/control"
  dpkg-deb -Znone --build "$3" "$REPOSITORY/deb" >/dev/null
}

# Writes the indexes, and signs the apt repository and each .rpm with the key in the GnuPG home $1.
index_and_sign() {
  local gpg=(gpg --quiet --batch --homedir "$1") package
  (cd "$REPOSITORY/deb" && apt-ftparchive packages . >Packages && apt-ftparchive release . >"$CACHE/staging/Release")
  "${gpg[@]}" --armor --export >"$REPOSITORY/key.asc"
  "${gpg[@]}" --digest-algo SHA512 --clearsign --output "$REPOSITORY/deb/InRelease" "$CACHE/staging/Release"
  for package in "$REPOSITORY"/rpm/*/*.rpm; do
    rpmsign --define "_gpg_path $1" --define '_gpg_name lab' --define "__gpg $(command -v gpg)" --addsign "$package" >/dev/null 2>&1
  done
  createrepo_c --quiet --general-compress-type gz "$REPOSITORY/rpm"
}

# Builds the apt and dnf repositories. The .debs of containerd and etcd are Debian's own, with their maintainer scripts.
# The Kubernetes packages are built here, with the same layout as upstream's.
make_repository() {
  local staging=$CACHE/staging name keys
  rm -rf "$staging" "$REPOSITORY"
  mkdir -p "$staging" "$REPOSITORY"/{deb,rpm}
  # Debian's own packages.
  download trixie "$BARE/var/lib/dpkg/status" install --download-only --no-install-recommends \
    containerd iptables nftables keepalived firewalld
  cp "$CACHE"/apt/*.deb "$CACHE"/etcd-packages/*.deb "$REPOSITORY/deb/"
  rm -rf "$CACHE/apt"
  # apt writes an epoch's colon as %3a in a file name. Remove the %, which is special in a URL.
  for name in "$REPOSITORY"/deb/*%*; do [[ ! -e $name ]] || mv "$name" "${name//%/}"; done

  # The packages that are built here, from the files of a host that is not bare.
  for name in kubeadm kubelet kubectl; do install -D -t "$staging/$name/usr/bin" "$ROOT/usr/bin/$name"; done
  (cd "$ROOT" && cp --parents usr/lib/systemd/system/kubelet.service "$staging/kubelet/" &&
    cp --parents usr/lib/systemd/system/kubelet.service.d/* "$staging/kubeadm/" &&
    mkdir "$staging/containerd" &&
    cp --parents usr/bin/{containerd,containerd-shim-runc-v2,runc} usr/lib/systemd/system/containerd.service "$staging/containerd/")
  pack containerd.io 1.7.0 "$staging/containerd"
  install -D -t "$staging/cni/opt/cni/bin" "$ROOT"/usr/lib/cni/{loopback,bridge,host-local,portmap}
  pack kubernetes-cni 1.1.1 "$staging/cni"
  for name in kubeadm kubelet kubectl; do
    pack "$name" "$KUBERNETES" "$staging/$name" kubernetes-cni
    mkdir "$staging/$name-decoy"
    pack "$name" "$DECOY_VERSION" "$staging/$name-decoy"
  done

  # gpg's socket needs a short path.
  keys=$(mktemp -d)
  gpg --quiet --batch --homedir "$keys" --passphrase '' --quick-generate-key lab rsa3072 sign never
  index_and_sign "$keys"
  REPOSITORY=$REPOSITORY/previous make_previous_repository "$keys"
  gpgconf --homedir "$keys" --kill all
  rm -rf "$staging" "$keys"
}

# Builds the repositories of the previous Kubernetes release, as upstream has one for each minor version. They also
# have Debian trixie's etcd, which is older than the hosts'. $1 is the GnuPG home.
make_previous_repository() {
  local staging=$CACHE/staging name
  mkdir -p "$REPOSITORY"/{deb,rpm}
  download trixie /dev/null download etcd-server etcd-client
  cp "$CACHE"/apt/*.deb "$REPOSITORY/deb/"
  rm -rf "$CACHE/apt"
  rm -rf "$staging"/*/DEBIAN "$staging"/*.rpm
  pack kubernetes-cni 1.1.1 "$staging/cni"
  for name in kubeadm kubelet kubectl; do
    install -t "$staging/$name/usr/bin" "$CACHE/programs/kubernetes/$PREVIOUS_KUBERNETES/$name"
    pack "$name" "$PREVIOUS_KUBERNETES" "$staging/$name" kubernetes-cni
  done
  index_and_sign "$1"
}
