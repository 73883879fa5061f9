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

# Creates a key in the GnuPG home $1, and signs the apt repository and each .rpm with it.
sign_repository() {
  local gpg=(gpg --quiet --batch --homedir "$1") package
  "${gpg[@]}" --passphrase '' --quick-generate-key lab rsa3072 sign never
  "${gpg[@]}" --armor --export >"$REPOSITORY/key.asc"
  "${gpg[@]}" --digest-algo SHA512 --clearsign --output "$REPOSITORY/deb/InRelease" "$CACHE/staging/Release"
  for package in "$REPOSITORY"/rpm/*/*.rpm; do
    rpmsign --define "_gpg_path $1" --define '_gpg_name lab' --define "__gpg $(command -v gpg)" --addsign "$package" >/dev/null 2>&1
  done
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

  # The indexes and the signatures.
  (cd "$REPOSITORY/deb" && apt-ftparchive packages . >Packages && apt-ftparchive release . >"$staging/Release")
  # gpg's socket needs a short path.
  keys=$(mktemp -d)
  sign_repository "$keys"
  gpgconf --homedir "$keys" --kill all
  createrepo_c --quiet --general-compress-type gz "$REPOSITORY/rpm"
  rm -rf "$staging" "$keys"
}
