/** Answers that go on for long: searches and downloads. Each is made only as fast as its client takes it. */
import { Refusal } from './refusal.js';

const MAX_AT_ONCE = 4;

export class Streams {
  private open = 0;

  /** A failure before the first chunk is thrown. A later one breaks the connection, so that no part passes for the whole. */
  async start(chunks: AsyncGenerator<Uint8Array>, request: Request): Promise<ReadableStream<Uint8Array> | null> {
    if (this.open >= MAX_AT_ONCE) {
      throw new Refusal(429, `${MAX_AT_ONCE} searches or downloads are under way. Try again when one has ended.`);
    }
    const counted = this.counted(chunks);
    let first: IteratorResult<Uint8Array> | undefined = await counted.next();
    const stop = async (): Promise<void> => void (await counted.return(undefined));
    if (request.method === 'HEAD' || request.signal.aborted) {
      await stop();
      return null;
    }
    request.signal.addEventListener('abort', () => void stop());
    const pull = async (controller: ReadableStreamDefaultController<Uint8Array>): Promise<void> => {
      const next = first ?? (await counted.next());
      first = undefined;
      if (next.done) {
        controller.close();
      } else {
        controller.enqueue(next.value);
      }
    };
    return new ReadableStream({ pull, cancel: stop }, { highWaterMark: 0 });
  }

  private async *counted(chunks: AsyncGenerator<Uint8Array>): AsyncGenerator<Uint8Array> {
    this.open++;
    try {
      yield* chunks;
    } finally {
      this.open--;
    }
  }
}

/** The header that makes a browser save an answer under `name`, whatever that holds. */
export function attachment(name: string): string {
  const plain = name.replace(/[^\w.+-]/g, '_');
  const encoded = Buffer.from(name.replaceAll('/', '_')).toString('hex').replace(/../g, '%$&');
  return `attachment; filename="${plain}"; filename*=UTF-8''${encoded}`;
}
