from malcom.video.motion import flows_of
from malcom.video.snippets import video_features


def site_scores(scorer, video):
    """Each detector's score for each snippet of the video."""
    model = scorer.saved.model
    features = video_features(video, scorer.network, model.rate)
    heat = model.places.heat(video, features, scorer.network)
    speeds = model.motion and model.motion.scores(flows_of(video, features, model.places.size))
    return {name: scores.tolist() for name, scores in model.scores(features.rows, heat, speeds).items()}
