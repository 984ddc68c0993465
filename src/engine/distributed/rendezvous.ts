/** The address at which the other ranks reach this one. */
import { createSocket } from "node:dgram";
import { lookup } from "node:dns/promises";
import { once } from "node:events";
import { networkInterfaces } from "node:os";
import { blameAsync } from "../../util/errors.js";
import type { RankEnvironment, StoreAddress } from "../runtime/rank-environment.js";

const isLoopback = (host: string): boolean => /^(localhost$|127\.[\d.]+$|::1$)/i.test(host);

/** Ranks that meet on loopback share one machine, so the store need listen nowhere else. Undefined for other hosts. */
export function loopbackAddress(host: string): string | undefined {
  if (!isLoopback(host)) return undefined;
  return host.toLowerCase() === "localhost" ? "127.0.0.1" : host;
}

/**
 * The address that Gloo listens on: the one from which this machine reaches the store. Gloo's own choice, the address
 * of the host name, is often loopback. Undefined where GLOO_SOCKET_IFNAME chooses.
 */
export async function ownAddress(place: RankEnvironment, { host, port }: StoreAddress): Promise<string | undefined> {
  if (process.env.GLOO_SOCKET_IFNAME) return undefined;
  if (place.localSize === place.size || isLoopback(host)) return "127.0.0.1";
  const { address, family } = await blameAsync(`Cannot find MASTER_ADDR ${host}`, () => lookup(host));
  if (isLoopback(address)) {
    // Debian gives a machine's own name a loopback address.
    const outer = Object.values(networkInterfaces()).flat();
    return outer.find((entry) => entry?.family === `IPv${family}` && !entry.internal)?.address ?? address;
  }
  // Connecting a datagram socket picks a route and sends nothing.
  const socket = createSocket(family === 6 ? "udp6" : "udp4");
  try {
    socket.connect(port, address);
    await blameAsync(`Cannot reach MASTER_ADDR ${host}`, () => once(socket, "connect"));
    return socket.address().address;
  } finally {
    socket.close();
  }
}
