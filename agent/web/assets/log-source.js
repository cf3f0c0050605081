// The addresses of the log that the page shows, and requests to them.
import { byId } from './words.js';

const GIVE_UP_MS = 15_000;

export function addressOf(path, query = {}) {
  const parameters = new URLSearchParams(byId('viewer').dataset.source);
  for (const [name, value] of Object.entries(query).filter(([, one]) => one !== undefined)) {
    parameters.set(name, value);
  }
  return `${path}?${parameters}`;
}

/** A line is known by its offset, and by the file that it is an offset in. */
export function lineAddress(at, bookmark) {
  return addressOf('/task', { line: at, file: fileOf(bookmark) });
}

export function fileOf(bookmark) {
  return bookmark.split('.')[0];
}

/** Throws an error that is fit to show. */
export async function request(path, query, signal = AbortSignal.timeout(GIVE_UP_MS)) {
  const response = await fetch(addressOf(path, query), { signal }).catch((error) => {
    throw new Error('The daemon does not answer.', { cause: error });
  });
  if (!response.ok) {
    throw new Error(response.status === 401 ? 'The page must be signed in again.' : (await response.json()).error);
  }
  return response;
}

/** Whether a click is one that would open a link in this tab. */
export function isPlainClick(event) {
  return !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
}
