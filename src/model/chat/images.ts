/** Where a row's images stand in its prompt. */

import { isDeepStrictEqual } from "node:util";
import type { Drawing, Picture, Size } from "../../images/picture.js";
import { blameAsync, must, UserError } from "../../util/errors.js";
import { sum } from "../../util/numbers.js";
import type { PlacedView, View } from "../nn/layout.js";
import type { ImagePlan } from "../vision/vision.js";
import { joinedAtImages, type Message, piecesOf } from "./message.js";

type Part = { type: "image" } | { type: "text"; text: string };

const PLACEHOLDER = "<image>";

/** Puts the images where the text says `<image>`, as verl and ms-swift do. In a row with no image, the tag stays text. */
export function withPlaceholders(messages: readonly Message[], count: number): readonly Message[] {
  if (count === 0 || messages.some(({ images }) => images?.length)) return messages;
  const split = messages.map(({ role, content }) => (role === "system" ? [content] : content.split(PLACEHOLDER)));
  const found = sum(split.map((pieces) => pieces.length - 1));
  if (found === 0) return messages;
  if (found !== count)
    throw new UserError(`the prompt has ${found} of ${PLACEHOLDER}, and the row has ${count} images`);
  return messages.map((message, i) => ({ ...message, ...joinedAtImages(must(split[i])) }));
}

/** If the messages place no image themselves, puts all images before the text of the user's last message. */
export function withImages(messages: readonly Message[], count: number): readonly Message[] {
  const placed = sum(messages.map((message) => message.images?.length ?? 0));
  if (placed === count) return messages;
  if (placed > 0) throw new UserError(`the prompt has places for ${placed} images, and the row has ${count}`);
  const last = messages.findLast(({ role }) => role === "user");
  if (!last) throw new UserError("the prompt has no message from the user for its images to go in");
  return messages.map((message) => (message === last ? { ...last, images: Array(count).fill(0) } : message));
}

/** A message's content as the templates of vision models take it. */
export function partsOf(message: Message): Part[] {
  return piecesOf(message).flatMap((text, i, { length }): Part[] => {
    const parts: Part[] = text === "" && length > 1 ? [] : [{ type: "text", text }];
    return i === 0 ? parts : [{ type: "image" }, ...parts];
  });
}

/** The views that `plan` cuts from an image. It is decoded only when a view is loaded, so errors name the row's `place`. */
export function viewsOf(image: Drawing, plan: ImagePlan, place: string): View[] {
  const keys = plan.views.map((_, i) => `${i} ${image.key}`);
  const load = (): Promise<[string, Picture][]> =>
    blameAsync(place, async () => {
      const picture = await image.draw();
      if (picture.width !== image.width || picture.data.length !== 3 * image.width * image.height) {
        throw new Error(`the image is no longer ${image.width}×${image.height} pixels of three bytes`);
      }
      return plan.cut(picture).map((view, i) => [must(keys[i]), view]);
    });
  return plan.views.map((view, i) => ({ ...view, key: must(keys[i]), load }));
}

/**
 * The picture from which another processor makes the same views as `planOf`. If it can, that is the only view itself, so
 * that the other has no pixel to change and less to read.
 */
export async function pictureToSend(image: Drawing, planOf: (size: Size) => ImagePlan): Promise<Picture> {
  const [picture, plan] = [await image.draw(), planOf(image)];
  if (plan.views.length > 1) return picture;
  const view = must(plan.cut(picture)[0]);
  return isDeepStrictEqual(planOf(view).views, plan.views) ? view : picture;
}

/** Gives each view the next run of slots in `tokens`. */
export function placeViews(tokens: readonly number[], slotId: number, views: readonly View[]): PlacedView[] {
  if (tokens.filter((token) => token === slotId).length !== sum(views.map((view) => view.count))) {
    throw new UserError("the model's chat template does not give each image one place");
  }
  let end = 0;
  return views.map((view) => {
    end = tokens.indexOf(slotId, end) + view.count;
    return { ...view, start: end - view.count };
  });
}
