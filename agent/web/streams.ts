/** Answers that go on for long: searches and downloads. Each is made only as fast as its client takes it. */
import type { ServerResponse } from 'node:http';
import { Refusal } from './refusal.js';

const MAX_AT_ONCE = 4;

export class Streams {
  private open = 0;

  /**
   * A chunk has left before the next is asked for, so all may be views of one buffer. A failure before the first is
   * thrown. A later one breaks the connection, so that no part passes for the whole.
   */
  async send(chunks: AsyncIterable<Uint8Array>, headers: Record<string, string>, to: ServerResponse): Promise<void> {
    if (this.open >= MAX_AT_ONCE) {
      throw new Refusal(429, `${MAX_AT_ONCE} searches or downloads are under way. Try again when one has ended.`);
    }
    const begin = (): unknown => to.headersSent || to.writeHead(200, headers);
    this.open++;
    try {
      for await (const chunk of chunks) {
        begin();
        if (to.req.method === 'HEAD' || !(await write(chunk, to))) {
          break;
        }
      }
      begin();
      to.end();
    } catch (error) {
      if (!to.headersSent) {
        throw error;
      }
      to.destroy();
    } finally {
      this.open--;
    }
  }
}

/** False if the client has gone. */
function write(chunk: Uint8Array, to: ServerResponse): Promise<boolean> {
  if (to.req.socket.destroyed) {
    return Promise.resolve(false);
  }
  return new Promise((resolve) => {
    const onClose = (): void => resolve(false);
    to.req.socket.once('close', onClose);
    to.write(chunk, (error) => {
      to.req.socket.off('close', onClose);
      resolve(!error);
    });
  });
}

/** The header that makes a browser save an answer under `name`, whatever that holds. */
export function attachment(name: string): string {
  const plain = name.replace(/[^\w.+-]/g, '_');
  const encoded = Buffer.from(name.replaceAll('/', '_')).toString('hex').replace(/../g, '%$&');
  return `attachment; filename="${plain}"; filename*=UTF-8''${encoded}`;
}
