/** systemd's notify protocol: one datagram to a Unix socket, which Node cannot send by itself. */
import { bind, look, O_CLOEXEC } from './sys.js';

const socket = bind('int socket(int, int, int)');
const sendTo = bind('long sendto(int, const char *, size_t, int, void *, uint32_t)');
const AF_UNIX = 1;
const SOCK_DGRAM = 2;
const MSG_DONTWAIT = 0x40;

/** Does nothing unless a service manager has asked for it. */
export function notify(state: string): void {
  const path = process.env.NOTIFY_SOCKET;
  if (!path) {
    return;
  }
  // A leading @ stands for the NUL of an abstract name.
  const address = Buffer.concat([Buffer.of(AF_UNIX, 0), Buffer.from(path.replace(/^@/, '\0'))]);
  const fd = socket(AF_UNIX, SOCK_DGRAM | O_CLOEXEC, 0);
  if (fd < 0) {
    return;
  }
  sendTo(fd, state, Buffer.byteLength(state), MSG_DONTWAIT, address, address.length);
  look.close(fd);
}
