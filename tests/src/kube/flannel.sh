#!/bin/sh
# Stands in for flannel's CNI plugin: gives `bridge` a network made from the subnet file, and keeps
# that network for the DEL.
subnet_file=/run/flannel/subnet.env
saved=/var/lib/cni/flannel/$CNI_CONTAINERID
cat >/dev/null
case $CNI_COMMAND in
ADD)
    if ! command . $subnet_file; then
        echo "{\"code\": 999, \"msg\": \"loadFlannelSubnetEnv failed: open $subnet_file: no such file or directory\"}"
        exit 1
    fi
    mkdir -p "${saved%/*}"
    gateway=${FLANNEL_SUBNET%/*}
    cat >"$saved" <<END
{"cniVersion": "1.0.0", "name": "cbr0", "type": "bridge", "isDefaultGateway": true, "mtu": $FLANNEL_MTU,
 "ipam": {"type": "host-local", "routes": [{"dst": "$FLANNEL_NETWORK"}],
          "ranges": [[{"subnet": "${gateway%.*}.$((${gateway##*.} - 1))/${FLANNEL_SUBNET#*/}"}]]}}
END
    "$CNI_PATH/bridge" <"$saved"
    ;;
DEL)
    [ -e "$saved" ] || exit 0
    "$CNI_PATH/bridge" <"$saved" && rm "$saved"
    ;;
VERSION)
    echo '{"cniVersion": "1.0.0", "supportedVersions": ["1.0.0"]}'
    ;;
esac
