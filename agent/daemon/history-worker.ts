import { type MessagePort, parentPort } from 'node:worker_threads';
import { maintainHistory } from '../history/maintain.js';
import { messageOf } from '../text/errors.js';
import type { FromHistory, ToHistory } from './history-thread.js';

const port = parentPort as MessagePort;
const send = (message: FromHistory): void => port.postMessage(message);
const stopping = new AbortController();

port.on('message', (message: ToHistory) => {
  if (message === 'stop') {
    stopping.abort();
    return;
  }
  maintainHistory(message.settings, {
    ...message.options,
    signal: stopping.signal,
    report: (report) => send({ report }),
  }).then(
    (counts) => send({ counts }),
    (error: unknown) => send({ failure: messageOf(error) }),
  );
});
