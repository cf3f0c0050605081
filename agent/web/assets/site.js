import { keepFresh } from './refresh.js';
import { startViewer } from './viewer.js';

// Going back, a browser may show the boxes as they were left, over rows that were filtered by what they held before.
addEventListener('pageshow', () => {
  for (const form of document.querySelectorAll('form[action]')) {
    form.reset();
  }
});

if (document.getElementById('viewer')) {
  startViewer();
}
if (document.querySelector('[data-live]')) {
  keepFresh();
}
